"""rangesvc.causal.profiles."""
