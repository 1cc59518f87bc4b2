"""The clients and servers of `federated` and `centralized`.

Symbols: q is a device's preference (each item's share of its requests in a round), p̂ the server's
popularity, a the mixing weight, w = a·q + (1 − a)·p̂, ŵ the prediction of the next w, n_k the
requests of device k, and v_k its share of the cohort's requests.
"""
