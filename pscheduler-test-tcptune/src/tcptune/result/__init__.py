"""From the two ends' measurements to one result. docs/result.md describes its fields."""
