-- Conversations. They stay until they are deleted, and are no part of what --store-size evicts.
-- These tables are added to a store of format 1 on first use. A release that does not know them leaves them alone.

CREATE TABLE IF NOT EXISTS conversations (
    number INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    id TEXT NOT NULL UNIQUE,
    created INTEGER NOT NULL,
    metadata BLOB NOT NULL  -- JSON
);
CREATE INDEX IF NOT EXISTS conversations_by_owner ON conversations (owner, number);

CREATE TABLE IF NOT EXISTS conversation_items (
    number INTEGER PRIMARY KEY,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    response TEXT,  -- the id of the response that added it, if one did
    restarts INTEGER NOT NULL,  -- whether it is a compaction item that stands for all the items before it
    body BLOB NOT NULL,  -- JSON
    UNIQUE (id, conversation)
);
CREATE INDEX IF NOT EXISTS conversation_items_in_order ON conversation_items (conversation, number, restarts);
CREATE INDEX IF NOT EXISTS conversation_items_by_response ON conversation_items (response);

-- The bytes that each owner's conversations hold. A row and its index entries count as 512 more than its content.
CREATE TABLE IF NOT EXISTS conversation_owners (owner TEXT PRIMARY KEY, size INTEGER NOT NULL);
CREATE TRIGGER IF NOT EXISTS conversation_added AFTER INSERT ON conversations BEGIN
    INSERT OR IGNORE INTO conversation_owners VALUES (new.owner, 0);
    UPDATE conversation_owners SET size = size + 512 + length(new.metadata) WHERE owner = new.owner;
END;
CREATE TRIGGER IF NOT EXISTS conversation_changed AFTER UPDATE OF metadata ON conversations BEGIN
    UPDATE conversation_owners SET size = size + length(new.metadata) - length(old.metadata) WHERE owner = new.owner;
END;
CREATE TRIGGER IF NOT EXISTS conversation_removed AFTER DELETE ON conversations BEGIN
    UPDATE conversation_owners SET size = size - 512 - length(old.metadata) WHERE owner = old.owner;
END;
CREATE TRIGGER IF NOT EXISTS conversation_item_added AFTER INSERT ON conversation_items BEGIN
    UPDATE conversation_owners SET size = size + 512 + length(new.body) WHERE owner = new.owner;
END;
CREATE TRIGGER IF NOT EXISTS conversation_item_removed AFTER DELETE ON conversation_items BEGIN
    UPDATE conversation_owners SET size = size - 512 - length(old.body) WHERE owner = old.owner;
END;
