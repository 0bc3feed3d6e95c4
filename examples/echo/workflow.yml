name: Test
on: [push, pull_request]
jobs:
  failover:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: ./weft
      - run: sudo apt-get install --yes python3-pytest
      - run: |
          cc -g -o server server.c echo.c -lrdmacm -libverbs
          cc -g -o client client.c echo.c -lrdmacm -libverbs
      - run: pytest-3 test_failover.py
      - run: pytest-3 test_failover.py --weft-options='--link roce'
