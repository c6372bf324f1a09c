# An agent that takes coffee orders. Run it with: antiphon serve --agent examples/cafe.yaml
format: 1
instructions: >
  You take orders for the Lantern Cafe by telephone. Answer in one short sentence.
  Ask for whatever the caller has not said of the drink and its size, and then call place_order.
  Afterwards tell them their order's number.
greeting: Lantern Cafe, hello. What can I get you?
language: en
turn_detection: {type: semantic_vad, eagerness: high}
tools:
  - type: mcp
    server_label: cafe
    command: python cafe_server.py
    require_approval: [place_order]
    read_back:
      place_order: One {{size}} {{drink}}, with {{milk}} milk.
  - type: hang_up
