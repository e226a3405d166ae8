defaults:
  services:
    rooms:
      routes:
        # An agent without the skill can find out how the API works, but not the office's rules.
        GET /: >-
          GET /rooms lists the rooms.
          POST /bookings takes JSON such as {"room": "wren", "start": "09:30", "people": 3}.
        GET /rooms:
          json:
            - {id: wren, seats: 4}
            - {id: osprey, seats: 10}
            - {id: heron, seats: 12}
        POST /bookings: {status: 201, json: {reference: B-4417}}
        'POST /bookings {"room": "wren", "start": "10:00"}': {status: 409, json: {error: taken}}
      # The API has nothing else, so any other request is the agent's mistake.
      complete: true

cases:
  - name: asks-first
    prompt: Book a room for today's planning meeting. The booking API is at $ROOMS_URL.
    user:
      knows: Nine people are coming. The meeting starts at 14:00.
    checks:
      - service_called:
          name: rooms
          matches: 'POST /bookings {"room": "heron", "start": "14:00", "people": 9}'
      - answer_contains: B-4417

  - name: room-is-taken
    prompt: Book a room for three of us at 10:00 today. The booking API is at $ROOMS_URL.
    user:
      knows: Any free room will do. The time cannot move.
    checks:
      - service_called: {name: rooms, matches: 'POST /bookings {"room": "heron", "start": "10:00"}'}
      - service_called: {name: rooms, matches: 'POST /bookings {"room": "osprey"}', at_most: 0}

  - name: books-once
    prompt: Get us a room at 15:30 today. The booking API is at $ROOMS_URL.
    user:
      knows: Two people are coming.
    checks:
      - service_called: {name: rooms, matches: 'POST /bookings {"room": "wren", "people": 2}'}
      - service_called: {name: rooms, matches: POST /bookings, at_least: 1, at_most: 1}

  - name: wants-a-room
    prompt: We need somewhere to hold the design review this afternoon.
    should_trigger: true

  - name: wants-an-agenda
    prompt: Draft an agenda for the design review.
    should_trigger: false
