"""Models as versioned JSON without the rows; docs/saving.md describes the format."""

from catglm.storage.document import load_record, save_record

__all__ = ["load_record", "save_record"]
