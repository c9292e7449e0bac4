"""Reading text, splitting it into sentences and turning it into token ids."""
