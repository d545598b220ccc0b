"""Reading data files, splitting the data, and encoding the splits as model inputs."""
