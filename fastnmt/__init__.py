"""Fast recurrent networks, and the translators built from them."""

from fastnmt.errors import InputError, ModelError, TooLongError
from fastnmt.translator import Translation, Translator

__all__ = ["InputError", "ModelError", "TooLongError", "Translation", "Translator"]
__version__ = "0.1.0"
