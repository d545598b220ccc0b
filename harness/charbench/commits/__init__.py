"""`bench regress`: comparing two versions of a repository, or a range of commits, in separate processes."""
