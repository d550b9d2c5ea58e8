"""The JSON programs of Paddle 3 (PIR), translated into the ops that Fluid and Paddle 2 have."""
