"""Causal experiments: what would the program gain if a range were faster?"""
