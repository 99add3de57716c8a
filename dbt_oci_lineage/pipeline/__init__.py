"""From a source to the sinks, through one exit."""
