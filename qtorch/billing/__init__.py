"""What calls cost, and when they are paid for, priced or discarded."""
