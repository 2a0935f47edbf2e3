"""Each hot path beside its plain baseline, timed in one run. Run it on an idle machine."""
