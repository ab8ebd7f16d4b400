-- Format 1. Every later release must open it: tests/released/ keeps a file.

-- One reply. A response has an id and a resumable stream has a name; a reply can be both.
CREATE TABLE records (
    number INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused: its server locks this byte of the lock file while it runs
    owner TEXT NOT NULL,
    id TEXT UNIQUE,
    stream TEXT,
    created REAL NOT NULL,
    ended REAL,  -- null while it runs, and for ever if it was interrupted
    cancelled INTEGER NOT NULL DEFAULT 0,  -- asks the server that runs it to stop
    last_item INTEGER,  -- the end of its history, which includes its output once it has ended
    inputs INTEGER NOT NULL,  -- how many items of that history are input
    interruption BLOB NOT NULL,  -- the event that ends an interrupted stream, unless it is a response's
    response BLOB NOT NULL,  -- JSON, compressed with zlib
    UNIQUE (owner, stream)
);
CREATE INDEX records_by_age ON records (created);
CREATE INDEX records_by_owner ON records (owner, created);
CREATE INDEX records_by_item ON records (last_item);
CREATE INDEX plain_streams ON records (created) WHERE id IS NULL;

-- The bytes from start to stop of a reply's event stream, compressed with zlib.
CREATE TABLE chunks (
    record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    owner TEXT NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (record, start)
);

-- Histories, as a tree in which those that begin alike share their items.
CREATE TABLE items (
    number INTEGER PRIMARY KEY,
    parent INTEGER,
    digest BLOB NOT NULL UNIQUE,  -- SHA-256 of the parent's digest and the body; a first item's parent is its owner
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    body BLOB NOT NULL  -- JSON
);
CREATE INDEX items_by_parent ON items (parent);
CREATE INDEX items_by_id ON items (owner, id);

-- The bytes that each owner holds. A row and its index entries count as 512 more than its content.
CREATE TABLE owners (owner TEXT PRIMARY KEY, size INTEGER NOT NULL);
CREATE TRIGGER record_added AFTER INSERT ON records BEGIN
    UPDATE owners SET size = size + 512 + length(new.response) WHERE owner = new.owner;
END;
CREATE TRIGGER record_changed AFTER UPDATE OF response ON records BEGIN
    UPDATE owners SET size = size + length(new.response) - length(old.response) WHERE owner = new.owner;
END;
CREATE TRIGGER record_removed AFTER DELETE ON records BEGIN
    UPDATE owners SET size = size - 512 - length(old.response) WHERE owner = old.owner;
END;
CREATE TRIGGER chunk_added AFTER INSERT ON chunks BEGIN
    UPDATE owners SET size = size + 512 + length(new.data) WHERE owner = new.owner;
END;
CREATE TRIGGER chunk_removed AFTER DELETE ON chunks BEGIN
    UPDATE owners SET size = size - 512 - length(old.data) WHERE owner = old.owner;
END;
CREATE TRIGGER item_added AFTER INSERT ON items BEGIN
    UPDATE owners SET size = size + 512 + length(new.body) WHERE owner = new.owner;
END;
CREATE TRIGGER item_removed AFTER DELETE ON items BEGIN
    UPDATE owners SET size = size - 512 - length(old.body) WHERE owner = old.owner;
END;
