"""What `fluidjax train` does: a `Job` is trained on `Data` by `loop.train`, into a `RunFolder`."""
