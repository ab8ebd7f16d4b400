-- What a server needs to go on with a background response that another has left unfinished.
-- These tables do not raise the file's version. A server that does not know them can still use the file, and its
-- deletions reach them by the cascade.

CREATE TABLE IF NOT EXISTS jobs (
    record INTEGER PRIMARY KEY REFERENCES records ON DELETE CASCADE,
    owner TEXT NOT NULL,
    server TEXT NOT NULL,  -- the config file or the address of the server that ran it last
    model TEXT NOT NULL,
    format INTEGER NOT NULL,  -- of `data`, here and in job_tokens
    data BLOB NOT NULL  -- a StoredJob as MessagePack, compressed with zlib
);

-- Its tokens from number `start` on, with the text that each released. They match the record's chunks.
CREATE TABLE IF NOT EXISTS job_tokens (
    record INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    start INTEGER NOT NULL,
    owner TEXT NOT NULL,
    data BLOB NOT NULL,  -- a list of Delta as MessagePack
    UNIQUE (record, start)
);

CREATE TRIGGER IF NOT EXISTS job_added AFTER INSERT ON jobs BEGIN
    UPDATE owners SET size = size + 512 + length(new.data) WHERE owner = new.owner;
END;
CREATE TRIGGER IF NOT EXISTS job_removed AFTER DELETE ON jobs BEGIN
    UPDATE owners SET size = size - 512 - length(old.data) WHERE owner = old.owner;
END;
CREATE TRIGGER IF NOT EXISTS job_tokens_added AFTER INSERT ON job_tokens BEGIN
    UPDATE owners SET size = size + 64 + length(new.data) WHERE owner = new.owner;
END;
CREATE TRIGGER IF NOT EXISTS job_tokens_removed AFTER DELETE ON job_tokens BEGIN
    UPDATE owners SET size = size - 64 - length(old.data) WHERE owner = old.owner;
END;
