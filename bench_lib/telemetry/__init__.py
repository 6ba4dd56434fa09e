"""What the GPU and the host were doing while requests ran."""
