"""Tests run through a pScheduler server's REST API, over as many slots as they need."""
