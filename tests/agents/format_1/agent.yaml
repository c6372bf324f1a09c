format: 1
id: desk
instructions: You answer for {{shop}}.
greeting: Hello, {{caller}}.
variables: {shop: the Lantern, caller: stranger}
voice: alloy
language: en
keywords: [cortado]
turn_detection: {type: server_vad, silence_duration_ms: 400}
audio:
  output: {speed: 1.1}
max_output_tokens: 100
phrases: {one_moment: Bear with me., confirm: "Okay?", goodbye: Bye., transfer: Hold on., yes: [aye], courtesies: [ta]}
tool_timeout_seconds: 5
max_tool_calls: 3
records: {audio: false, redact: [pci]}
tools:
  - type: mcp
    server_label: shop
    command: [python, ../shop_server.py]
    env: {TOKEN: "${SHOP_TOKEN}"}
    allowed_tools: [order]
    require_approval: {always: {tool_names: [order]}}
    read_back: {order: "One {{drink}}."}
  - type: mcp
    server_label: stock
    server_url: http://127.0.0.1:9/mcp
    authorization: ${SHOP_TOKEN}
    headers: {X-Shop: Lantern}
  - type: function
    name: show_menu
  - hang_up
  - type: transfer
    description: Put the caller through.
    destinations: {manager: +15550100, kitchen: "sip:kitchen@example.org"}
