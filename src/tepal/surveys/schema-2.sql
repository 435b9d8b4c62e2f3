-- What format 2 adds to format 1. A photo's path may also be relative to the survey's directory.

CREATE TABLE plants (  -- the entries of the app's notebooks, as last imported
    uuid TEXT PRIMARY KEY,
    record_id INTEGER NOT NULL,  -- not a foreign key: a merge may delete the record
    entry TEXT NOT NULL,  -- JSON: the plant's object in notebook.json
    image_hashes TEXT NOT NULL,  -- JSON: by the notebook's photo id, in hexadecimal
    decided_at REAL  -- of the decision that the import wrote; any other is from the review
) STRICT;

-- JSON: by column, the values from EXIF that given metadata has replaced
ALTER TABLE photos ADD COLUMN exif_values TEXT;
