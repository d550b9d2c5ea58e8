"""Control flow, tensor arrays, and the ops that DynamicRNN, IfElse and beam search are made of."""
