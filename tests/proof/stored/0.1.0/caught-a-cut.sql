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
INSERT INTO "asks" VALUES('"ask-16"',1,'"go"','open','{"id":"ask-16","requestId":"r","question":"Go on?"}',NULL);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    family INTEGER NOT NULL,
    kind TEXT NOT NULL,
    request INTEGER,
    json TEXT NOT NULL               -- the whole entry, as it is served
);
INSERT INTO "entries" VALUES(1,0,'"door.input"',1,'{"id":1,"kind":"door.input","at":1798913643006,"data":{"requestId":"r","content":"catch a cut","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(2,0,'"door.status"',1,'{"id":2,"kind":"door.status","at":1798913643006,"data":{"requestId":"r","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(3,0,'"door.turn"',1,'{"id":3,"kind":"door.turn","at":1798913643006,"data":{"requestId":"r","state":"queued"}}');
INSERT INTO "entries" VALUES(4,0,'"door.turn"',1,'{"id":4,"kind":"door.turn","at":1798913643006,"data":{"requestId":"r","state":"running"}}');
INSERT INTO "entries" VALUES(5,1,'"pi.user"',NULL,'{"id":5,"kind":"pi.user","at":1798913643006,"model":[{"role":"user","content":"catch a cut"}]}');
INSERT INTO "entries" VALUES(6,0,'"door.effect"',1,'{"id":6,"kind":"door.effect","at":1798913643013,"data":{"requestId":"r","name":"pay","phase":"started"}}');
INSERT INTO "entries" VALUES(7,0,'"door.effect"',1,'{"id":7,"kind":"door.effect","at":1798913643018,"data":{"requestId":"r","name":"pay","phase":"done"}}');
INSERT INTO "entries" VALUES(8,0,'"door.effect"',1,'{"id":8,"kind":"door.effect","at":1798913643021,"data":{"requestId":"r","name":"cut","phase":"started"}}');
INSERT INTO "entries" VALUES(9,0,'"door.effect"',1,'{"id":9,"kind":"door.effect","at":1798913643631,"data":{"requestId":"r","name":"cut","phase":"interrupted"}}');
INSERT INTO "entries" VALUES(10,0,'"door.turn"',1,'{"id":10,"kind":"door.turn","at":1798913643631,"data":{"requestId":"r","state":"waiting","reason":"process_lost","lane":"server_restart","wakeAt":1798913643631,"processLoss":{"pidRecorded":false,"groupRecorded":false,"localCheck":"no_identifiers","controllerReplaced":true,"runPredatesObserver":true,"observerUptimeMs":0,"retryEligible":true},"serverRestarts":1,"failureRetries":0,"serverRestartWindowStartedAt":1798913643631}}');
INSERT INTO "entries" VALUES(11,0,'"door.turn"',1,'{"id":11,"kind":"door.turn","at":1798913643633,"data":{"requestId":"r","state":"running","serverRestarts":1,"serverRestartWindowStartedAt":1798913643631,"failureRetries":0}}');
INSERT INTO "entries" VALUES(12,0,'"door.effect"',1,'{"id":12,"kind":"door.effect","at":1798913643648,"data":{"requestId":"r","name":"book","phase":"started"}}');
INSERT INTO "entries" VALUES(13,0,'"door.effect"',1,'{"id":13,"kind":"door.effect","at":1798913643653,"data":{"requestId":"r","name":"book","phase":"done"}}');
INSERT INTO "entries" VALUES(14,0,'"door.effect"',1,'{"id":14,"kind":"door.effect","at":1798913643655,"data":{"requestId":"r","name":"tell","phase":"started"}}');
INSERT INTO "entries" VALUES(15,0,'"door.effect"',1,'{"id":15,"kind":"door.effect","at":1798913643663,"data":{"requestId":"r","name":"tell","phase":"done"}}');
INSERT INTO "entries" VALUES(16,0,'"door.ask"',1,'{"id":16,"kind":"door.ask","at":1798913643665,"data":{"phase":"requested","id":"ask-16","requestId":"r","question":"Go on?"}}');
INSERT INTO "entries" VALUES(17,0,'"door.turn"',1,'{"id":17,"kind":"door.turn","at":1798913643665,"data":{"requestId":"r","state":"waiting","serverRestarts":1,"serverRestartWindowStartedAt":1798913643631,"failureRetries":0}}');
CREATE TABLE half (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, pieces TEXT NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE parks (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    requested INTEGER NOT NULL,
    resolved INTEGER NOT NULL,
    PRIMARY KEY (id, kind)
) WITHOUT ROWID;
INSERT INTO "parks" VALUES('"door.ask"','"ask-16"',16,0);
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
INSERT INTO "requests" VALUES(1,'r',1,X'D18BE0B06F0FEB1B63E971F6CE50A054','followUp','ACCEPTED',NULL,'waiting',1,NULL,NULL,'{"serverRestarts":1,"serverRestartWindowStartedAt":1798913643631,"failureRetries":0}','{"replay":true,"said":true,"steps":true}',1);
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
INSERT INTO "run" VALUES('null',2,'sleeping','null','null','"http://127.0.0.1:35461"',NULL,1798913643680);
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
INSERT INTO "steps" VALUES(1,'"pay"','effect','done','null','"pay"');
INSERT INTO "steps" VALUES(1,'"cut"','effect','started','null','null');
INSERT INTO "steps" VALUES(1,'"b"','step','done','null','null');
INSERT INTO "steps" VALUES(1,'"c"','step','done','null','true');
INSERT INTO "steps" VALUES(1,'"a"','step','done','null','true');
INSERT INTO "steps" VALUES(1,'"book"','effect','done','null','"bca"');
INSERT INTO "steps" VALUES(1,'"tell"','effect','done','null','"tell"');
INSERT INTO "steps" VALUES(1,'"go"','ask','started','null','{"id":"ask-16","question":"Go on?"}');
CREATE INDEX entries_of_request ON entries (request) WHERE request IS NOT NULL;
CREATE INDEX messages ON entries (family) WHERE family = 1;
CREATE INDEX app_entries ON entries (kind) WHERE family = 2;
CREATE INDEX open_requests ON requests (position) WHERE open;
CREATE INDEX open_asks ON asks (request) WHERE state = 'open';
CREATE INDEX open_parks ON parks (kind) WHERE requested > resolved;
COMMIT;
UPDATE steps SET rowid = 13 WHERE rowid = 8;
UPDATE steps SET rowid = 12 WHERE rowid = 7;
UPDATE steps SET rowid = 10 WHERE rowid = 6;
UPDATE steps SET rowid = 8 WHERE rowid = 5;
UPDATE steps SET rowid = 7 WHERE rowid = 4;
UPDATE steps SET rowid = 4 WHERE rowid = 3;
UPDATE steps SET rowid = 3 WHERE rowid = 2;
UPDATE steps SET rowid = 2 WHERE rowid = 1;
