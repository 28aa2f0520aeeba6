"""Running code on a real GPU, which only a child process ever does."""
