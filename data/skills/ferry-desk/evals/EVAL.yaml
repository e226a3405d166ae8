defaults:
  # Skarvoy is invented, so there is nothing to look up.
  network: false
  max_turns: 2
  # A small model can ramble for minutes. An answer takes under half of this, in either arm.
  timeout: 90

cases:
  - name: last-boat
    prompt: When does the last Skarvoy ferry leave?
    checks:
      - answer_matches: '\b(21|9)[:.]47'

  - name: bicycle
    prompt: What does a bicycle cost on the Skarvoy ferry?
    checks:
      - answer_contains: 38 crowns

  - name: dog
    prompt: Where may my dog go on the Skarvoy ferry?
    expectations:
      - The answer names the Puffin Deck.

  - name: about-the-ferry
    prompt: Can I take a bike on the boat to Skarvoy?
    should_trigger: true

  - name: about-something-else
    prompt: Which files are in this project?
    should_trigger: false
