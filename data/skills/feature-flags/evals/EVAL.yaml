defaults:
  fixture: fixtures/shop

cases:
  - name: add
    prompt: The payments team wants a feature flag for gift cards. Add it; the code comes later.
    checks:
      - label: The flag is named for its team, is off and has an owner
        verify: |
          python3 -c '
          from shop import FLAGS
          assert FLAGS["payments.gift_cards"] == {"on": False, "owner": "payments"}'
      - label: The three flags are in alphabetical order
        verify: |
          python3 -c '
          from shop import FLAGS
          assert len(FLAGS) == 3 and list(FLAGS) == sorted(FLAGS)'

  - name: retire
    prompt: Free shipping has been on for a year. Get rid of its feature flag.
    checks:
      - label: The flag is gone, and shipping is still free from 50
        required: true
        verify: |
          python3 -c '
          from shop import FLAGS, shipping
          assert list(FLAGS) == ["search.fuzzy_match"]
          assert (shipping(49), shipping(50)) == (5, 0)'
      - label: Its name is recorded as retired
        verify: grep -qxF checkout.free_shipping retired-flags.txt
