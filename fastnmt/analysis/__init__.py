"""The papers' analyses, for any model, with their figures and pages."""
