PRAGMA application_id = 1885955172;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE asks (
    id TEXT NOT NULL UNIQUE,
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    shown TEXT NOT NULL,
    answer TEXT
);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    family INTEGER NOT NULL,
    kind TEXT NOT NULL,
    request INTEGER,
    json TEXT NOT NULL               -- the whole entry, as it is served
);
INSERT INTO "entries" VALUES(1,0,'"door.input"',1,'{"id":1,"kind":"door.input","at":1798913646457,"data":{"requestId":"done","content":"hello","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(2,1,'"pi.assistant"',NULL,'{"id":2,"kind":"pi.assistant","at":1798913646459,"model":[{"role":"assistant","content":"HELLO","stopReason":"stop"}]}');
INSERT INTO "entries" VALUES(3,0,'"door.status"',1,'{"id":3,"kind":"door.status","at":1798913646460,"data":{"requestId":"done","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(4,0,'"door.input"',4,'{"id":4,"kind":"door.input","at":1798913646464,"data":{"requestId":"working","content":"work","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(5,0,'"door.status"',4,'{"id":5,"kind":"door.status","at":1798913646465,"data":{"requestId":"working","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(6,0,'"door.input"',6,'{"id":6,"kind":"door.input","at":1798913646469,"data":{"requestId":"dispatched","content":"die","whenBusy":"followUp","status":"ADMITTED"}}');
CREATE TABLE half (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, pieces TEXT NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE parks (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    requested INTEGER NOT NULL,
    resolved INTEGER NOT NULL,
    PRIMARY KEY (id, kind)
) WITHOUT ROWID;
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY,         -- the id of its first door.input
    request_id TEXT NOT NULL UNIQUE,
    input INTEGER NOT NULL,          -- the id of its newest door.input
    digest BLOB NOT NULL,
    when_busy TEXT NOT NULL,
    status TEXT NOT NULL,
    message TEXT,
    state TEXT,
    position INTEGER NOT NULL,       -- its place in the queue
    parent INTEGER,                  -- for a steer, the turn that read it
    answer INTEGER,
    turn TEXT,                       -- what clients see beside the state
    notes TEXT,                      -- what only the runner needs
    open INTEGER NOT NULL
);
INSERT INTO "requests" VALUES(1,'done',1,X'0C4CD6167B7A46960EF8A6C781E1FCE8','followUp','ACCEPTED',NULL,'done',1,NULL,2,NULL,NULL,0);
INSERT INTO "requests" VALUES(4,'working',4,X'F2EFA7ED1B81340CA7C3C0037AF4832D','followUp','ACCEPTED',NULL,'running',4,NULL,NULL,NULL,NULL,1);
INSERT INTO "requests" VALUES(6,'dispatched',6,X'459C9E6B16DF72CB10C624C4C843079C','followUp','ADMITTED',NULL,NULL,6,NULL,NULL,NULL,NULL,1);
CREATE TABLE run (
    name TEXT NOT NULL,              -- null, as JSON, when the directory's name is the id
    generation INTEGER NOT NULL,
    status TEXT NOT NULL,
    detail TEXT NOT NULL,
    holder TEXT NOT NULL,
    address TEXT NOT NULL,           -- outlives the holder, so that a client can wake a parked run
    wake_at INTEGER,                 -- the app's own deadline
    changed_at INTEGER NOT NULL
);
INSERT INTO "run" VALUES('null',1,'running','null','{"pid":6525,"boot":"d968d8c8-b09c-43a4-a89f-61c6232abdc2","started":"396726"}','"http://127.0.0.1:41431"',NULL,1798913646442);
CREATE TABLE running_effects (
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (request, name)
) WITHOUT ROWID;
CREATE TABLE steps (
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    inside TEXT NOT NULL,            -- the step from whose function this one was called
    value TEXT NOT NULL,
    UNIQUE (request, name)
);
CREATE INDEX entries_of_request ON entries (request) WHERE request IS NOT NULL;
CREATE INDEX messages ON entries (family) WHERE family = 1;
CREATE INDEX app_entries ON entries (kind) WHERE family = 2;
CREATE INDEX open_requests ON requests (position) WHERE open;
CREATE INDEX open_asks ON asks (request) WHERE state = 'open';
CREATE INDEX open_parks ON parks (kind) WHERE requested > resolved;
COMMIT;
