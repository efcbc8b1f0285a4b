"""The `raytok` command. It loads nothing heavy until the arguments are good."""
