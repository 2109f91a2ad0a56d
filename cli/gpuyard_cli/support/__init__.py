"""What every command needs: options, a connection and the terminal."""
