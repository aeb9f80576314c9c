"""What the families of ops share. It declares no op."""
