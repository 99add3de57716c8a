"""The questions that stored events answer: the graph and its page, `impact`, `health`, the gate and `changes`."""
