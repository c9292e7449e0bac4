"""The implementations of a layer. Each module yields an `Entry` for each way to call one."""
