# The agents that take the errands. Each tool has a description and the JSON Schemas of its
# `required` and `optional` fields. A tool with a `result` answers that, and the agent goes on.

coffee:
  instructions: You take orders at a coffee shop. Place each order, and keep your replies short.
  tools_from: orders/tool.json  # in the corpus

restaurant:
  instructions: >-
    You take bookings for a restaurant by telephone. Once you know the number of people, the time
    and the name, call book_table. If any is missing, ask for it. Never make anything up.
  tools:
    book_table:
      description: Book a table.
      required:
        people: {type: integer}
        time: &time {type: string, description: "24-hour HH:MM"}
        guest: {type: string}

pizzeria:
  instructions: You take orders for a pizzeria. Keep your replies to one sentence.
  tools:
    order_pizza:
      description: Order pizza.
      required:
        size: {type: string, enum: [small, medium, large]}
        toppings:
          type: array
          items: {type: string, enum: [pepperoni, ham, mushrooms, onions, olives, pineapple]}
      optional:
        quantity: {type: integer, default: 1}
        crust: {type: string, enum: [thin, thick, gluten-free]}
        delivery: {type: boolean, description: False if the customer collects the order}

taxi:
  instructions: >-
    You book taxis for the guests of a hotel. Today is Tuesday, 9 March 2027. The pickup is at the
    Hotel Bristol unless the guest names another place. Keep your replies to one sentence.
  tools:
    book_taxi:
      description: Book a taxi.
      required:
        pickup: {type: string}
        destination: {type: string}
        date: {type: string, description: YYYY-MM-DD}
        time: *time
      optional:
        passengers: {type: integer}
        child_seat: {type: boolean}

home:
  instructions: You control a smart home. Keep your replies to one sentence.
  tools:
    set_lights:
      description: Switch or dim the lights in a room.
      required:
        room: {type: string, enum: [kitchen, bedroom, living_room, bathroom]}
        power: {type: boolean, description: True for on}
      optional:
        brightness: {type: integer, minimum: 1, maximum: 100, description: Percent}
    start_timer:
      description: Start a timer.
      required:
        minutes: {type: integer}
      optional:
        label: {type: string}
    send_message:
      description: Send a text message.
      required:
        recipient: {type: string}
        text: {type: string}

shop:
  instructions: You handle returns for an online shop. Keep your replies to one sentence.
  tools:
    list_orders:
      description: List the customer's recent orders.
      result:
        - {order_id: A-5821, item: running shoes}
        - {order_id: A-6034, item: electric kettle}
        - {order_id: A-6177, item: wool sweater}
    start_return:
      description: Start the return of an order.
      required:
        order_id: {type: string}
        reason: {type: string, enum: [damaged, wrong_size, wrong_item, no_longer_needed]}
      optional:
        resolution: {type: string, enum: [refund, exchange, store_credit]}

assistant:
  instructions: You are a voice assistant. Be brief.
  tools:
    lookup_weather:
      description: Look up the weather for a place.
      required: {location: {type: string}}
    play_music:
      description: Play a song or an artist.
      required: {artist: {type: string}}
    book_table:
      description: Book a table at a restaurant.
      required: {people: {type: integer}}
    get_account_balance:
      description: Get the balance of the user's bank account.

helpline:
  instructions: You answer an airline's helpline. Keep your replies to one sentence.
  tools:
    find_offices:
      description: Find the offices near a ZIP code.
      required: {zip_code: {type: string}}
    request_callback:
      description: Have a clerk call the customer back.
      required: {phone: {type: string}}
    find_by_reference:
      description: Find a booking by its reference.
      required: {reference: {type: string, description: "Letters and digits, without spaces"}}
    find_by_surname:
      description: Find a booking by the passenger's surname.
      required: {surname: {type: string}}

# The tools for the recorded calls are named after the corpus's tasks and their values.
bank:
  instructions: >-
    You answer the telephone at Harper Valley National Bank. Use your tools, ask for whatever
    they need, and keep your replies to one sentence.
  tools:
    replace_card:
      description: Send the caller a new card.
      required:
        replacement_card_type: {type: string, enum: [debit, credit]}
    schedule_appointment:
      description: Schedule an appointment at the branch.
      required:
        day: {type: string, enum: [Monday, Tuesday, Wednesday, Thursday, Friday]}
        time: *time
    reset_password:
      description: Send a link for a new password to a telephone number.
      required: {phone: {type: string}}
    order_checks:
      description: Send the caller a new checkbook.
      required:
        home_address: &address {type: string, description: "Street, city, state and ZIP code"}
    pay_bill:
      description: Pay a company's bill.
      required:
        company_name: {type: string}
        company_address: *address
        money_amount: {type: number}
    transfer_money:
      description: Move money between the caller's accounts.
      required:
        source: &account {type: string, enum: [checking, savings]}
        destination: *account
        amount: {type: number}
    get_branch_hours:
      description: Get the hours of the local branch.
    get_balances:
      description: Get the caller's balances.
      result: {checking: 1284}
