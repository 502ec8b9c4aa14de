"""What the adapters of every framework share. Nothing here imports a framework."""
