"""An activation of your own, in a network that is trained, attacked, saved and exported."""
