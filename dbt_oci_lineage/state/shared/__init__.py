"""`shared_state`: what one long-lived machine would remember, kept where every machine can read it."""
