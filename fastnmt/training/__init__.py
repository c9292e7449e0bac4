"""Training. `trainer.train` trains a translator; `loop.Loop` trains anything that is a `Task`."""
