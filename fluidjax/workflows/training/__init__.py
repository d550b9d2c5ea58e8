"""What `fluidjax train` does: a `Job` is trained on `Data` by a `Trainer`, into a `RunFolder`."""
