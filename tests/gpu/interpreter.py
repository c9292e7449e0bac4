"""Spares Triton's interpreter the work that has no effect, which is most of its time."""

import dataclasses


def hasten(monkeypatch):
    from triton.language import block_type
    from triton.runtime import interpreter

    # It checks each integer operation for overflow, and outside debug mode discards the verdict.
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    monkeypatch.setattr(builder, "options", options)
    _patch_once_a_launch(monkeypatch, interpreter)
    _remember_types(monkeypatch, interpreter, block_type)


def _patch_once_a_launch(monkeypatch, interpreter):
    """It patches the whole language again at each call of a device function."""
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)

    def launch_afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)


def _remember_types(monkeypatch, interpreter, block_type):
    """It works out the same few types for every value."""
    convert, initialize, dtypes, blocks = interpreter._get_np_dtype, block_type.__init__, {}, {}

    def numpy_type(kind):
        if (name := kind.scalar.name) not in dtypes:
            dtypes[name] = convert(kind)
        return dtypes[name]

    def block(self, element_ty, shape):
        if (key := (element_ty.name, *map(int, shape))) not in blocks:
            initialize(self, element_ty, shape)
            blocks[key] = dict(vars(self))
        vars(self).update(blocks[key], element_ty=element_ty)

    monkeypatch.setattr(interpreter, "_get_np_dtype", numpy_type)
    monkeypatch.setattr(block_type, "__init__", block)
