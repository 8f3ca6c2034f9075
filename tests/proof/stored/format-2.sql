PRAGMA application_id = 1885955172;
PRAGMA user_version = 2;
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
INSERT INTO "asks" VALUES('"ask-34-c06f2cdd14ee"',21,'"first"','answered','{"id":"ask-34-c06f2cdd14ee","requestId":"parked","question":"First?"}','"one"');
INSERT INTO "asks" VALUES('"ask-43-d345f86a0fcd"',21,'"second"','open','{"id":"ask-43-d345f86a0fcd","requestId":"parked","question":"Second?"}',NULL);
CREATE TABLE calls (
    id TEXT NOT NULL UNIQUE,         -- the requestId of the turn that was called
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    run TEXT NOT NULL,
    at INTEGER NOT NULL,
    held TEXT NOT NULL               -- why that turn is held, or null
);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    family INTEGER NOT NULL,
    kind TEXT NOT NULL,
    request INTEGER,
    json TEXT NOT NULL               -- the whole entry, as it is served
);
INSERT INTO "entries" VALUES(1,2,'"app.note"',NULL,'{"id":1,"kind":"app.note","at":1798916750624,"data":{"text":"\u0000 \u2028 \ud800"}}');
INSERT INTO "entries" VALUES(2,0,'"door.input"',2,'{"id":2,"kind":"door.input","at":1798916750676,"data":{"requestId":"done","content":"hello","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(3,0,'"door.status"',2,'{"id":3,"kind":"door.status","at":1798916750676,"data":{"requestId":"done","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(4,0,'"door.turn"',2,'{"id":4,"kind":"door.turn","at":1798916750676,"data":{"requestId":"done","state":"queued"}}');
INSERT INTO "entries" VALUES(5,0,'"door.turn"',2,'{"id":5,"kind":"door.turn","at":1798916750676,"data":{"requestId":"done","state":"running"}}');
INSERT INTO "entries" VALUES(6,1,'"pi.user"',NULL,'{"id":6,"kind":"pi.user","at":1798916750676,"model":[{"role":"user","content":"hello"}]}');
INSERT INTO "entries" VALUES(7,0,'"door.effect"',2,'{"id":7,"kind":"door.effect","at":1798916750678,"data":{"requestId":"done","name":"greet","phase":"started"}}');
INSERT INTO "entries" VALUES(8,0,'"door.effect"',2,'{"id":8,"kind":"door.effect","at":1798916750679,"data":{"requestId":"done","name":"greet","phase":"done"}}');
INSERT INTO "entries" VALUES(9,1,'"pi.assistant"',NULL,'{"id":9,"kind":"pi.assistant","at":1798916750680,"model":[{"role":"assistant","content":[{"type":"text","text":"greet"}],"stopReason":"stop"}]}');
INSERT INTO "entries" VALUES(10,0,'"door.turn"',2,'{"id":10,"kind":"door.turn","at":1798916750680,"data":{"requestId":"done","state":"done"}}');
INSERT INTO "entries" VALUES(11,0,'"door.input"',11,'{"id":11,"kind":"door.input","at":1798916750683,"data":{"requestId":"cut","content":"die","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(12,0,'"door.status"',11,'{"id":12,"kind":"door.status","at":1798916750683,"data":{"requestId":"cut","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(13,0,'"door.turn"',11,'{"id":13,"kind":"door.turn","at":1798916750683,"data":{"requestId":"cut","state":"queued"}}');
INSERT INTO "entries" VALUES(14,0,'"door.turn"',11,'{"id":14,"kind":"door.turn","at":1798916750683,"data":{"requestId":"cut","state":"running"}}');
INSERT INTO "entries" VALUES(15,1,'"pi.user"',NULL,'{"id":15,"kind":"pi.user","at":1798916750683,"model":[{"role":"user","content":"die"}]}');
INSERT INTO "entries" VALUES(16,0,'"door.effect"',11,'{"id":16,"kind":"door.effect","at":1798916750685,"data":{"requestId":"cut","name":"die","phase":"started"}}');
INSERT INTO "entries" VALUES(17,0,'"door.effect"',11,'{"id":17,"kind":"door.effect","at":1798916750891,"data":{"requestId":"cut","name":"die","phase":"interrupted"}}');
INSERT INTO "entries" VALUES(18,0,'"door.turn"',11,'{"id":18,"kind":"door.turn","at":1798916750891,"data":{"requestId":"cut","state":"waiting","reason":"process_lost","lane":"server_restart","wakeAt":1798916750891,"processLoss":{"pidRecorded":false,"groupRecorded":false,"localCheck":"no_identifiers","controllerReplaced":true,"runPredatesObserver":true,"observerUptimeMs":0,"retryEligible":true},"serverRestarts":1,"serverRestartWindowStartedAt":1798916750891,"failureRetries":0}}');
INSERT INTO "entries" VALUES(19,0,'"door.turn"',11,'{"id":19,"kind":"door.turn","at":1798916750894,"data":{"requestId":"cut","state":"running","serverRestarts":1,"serverRestartWindowStartedAt":1798916750891,"failureRetries":0}}');
INSERT INTO "entries" VALUES(20,0,'"door.turn"',11,'{"id":20,"kind":"door.turn","at":1798916750897,"data":{"requestId":"cut","state":"held","serverRestarts":1,"serverRestartWindowStartedAt":1798916750891,"failureRetries":0,"reason":"effect_interrupted","message":"The effect ''die'' was cut while it ran, and will not be started again. Check whether it took place. To go on, catch EffectInterrupted in the turn function and resume the turn."}}');
INSERT INTO "entries" VALUES(21,0,'"door.input"',21,'{"id":21,"kind":"door.input","at":1798916750936,"data":{"requestId":"parked","content":"everything","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(22,0,'"door.status"',21,'{"id":22,"kind":"door.status","at":1798916750936,"data":{"requestId":"parked","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(23,0,'"door.turn"',21,'{"id":23,"kind":"door.turn","at":1798916750936,"data":{"requestId":"parked","state":"queued"}}');
INSERT INTO "entries" VALUES(24,0,'"door.turn"',21,'{"id":24,"kind":"door.turn","at":1798916750936,"data":{"requestId":"parked","state":"running"}}');
INSERT INTO "entries" VALUES(25,1,'"pi.user"',NULL,'{"id":25,"kind":"pi.user","at":1798916750936,"model":[{"role":"user","content":"everything"}]}');
INSERT INTO "entries" VALUES(26,0,'"door.effect"',21,'{"id":26,"kind":"door.effect","at":1798916750940,"data":{"requestId":"parked","name":"effect","phase":"started"}}');
INSERT INTO "entries" VALUES(27,0,'"door.effect"',21,'{"id":27,"kind":"door.effect","at":1798916750941,"data":{"requestId":"parked","name":"effect","phase":"done"}}');
INSERT INTO "entries" VALUES(28,0,'"door.effect"',21,'{"id":28,"kind":"door.effect","at":1798916750944,"data":{"requestId":"parked","name":"bad effect","phase":"started"}}');
INSERT INTO "entries" VALUES(29,0,'"door.effect"',21,'{"id":29,"kind":"door.effect","at":1798916750946,"data":{"requestId":"parked","name":"bad effect","phase":"raised"}}');
INSERT INTO "entries" VALUES(30,1,'"pi.assistant"',NULL,'{"id":30,"kind":"pi.assistant","at":1798916750947,"model":[{"role":"assistant","content":[{"type":"toolCall","id":"c1","name":"look","arguments":{}}],"stopReason":"toolUse"}]}');
INSERT INTO "entries" VALUES(31,1,'"pi.tool-result"',NULL,'{"id":31,"kind":"pi.tool-result","at":1798916750948,"model":[{"role":"toolResult","toolCallId":"c1","toolName":"look","content":"seen","isError":false}]}');
INSERT INTO "entries" VALUES(32,0,'"door.turn"',21,'{"id":32,"kind":"door.turn","at":1798916750948,"data":{"requestId":"parked","state":"waiting","wakeAt":1798916750959}}');
INSERT INTO "entries" VALUES(33,0,'"door.turn"',21,'{"id":33,"kind":"door.turn","at":1798916750959,"data":{"requestId":"parked","state":"running"}}');
INSERT INTO "entries" VALUES(34,0,'"door.ask"',21,'{"id":34,"kind":"door.ask","at":1798916750961,"data":{"phase":"requested","id":"ask-34-c06f2cdd14ee","requestId":"parked","question":"First?"}}');
INSERT INTO "entries" VALUES(35,0,'"door.turn"',21,'{"id":35,"kind":"door.turn","at":1798916750961,"data":{"requestId":"parked","state":"waiting"}}');
INSERT INTO "entries" VALUES(36,0,'"door.input"',36,'{"id":36,"kind":"door.input","at":1798916750979,"data":{"requestId":"steer","content":"steered","whenBusy":"steer","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(37,0,'"door.status"',36,'{"id":37,"kind":"door.status","at":1798916750979,"data":{"requestId":"steer","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(38,0,'"door.turn"',36,'{"id":38,"kind":"door.turn","at":1798916750979,"data":{"requestId":"steer","state":"queued"}}');
INSERT INTO "entries" VALUES(39,0,'"door.ask"',21,'{"id":39,"kind":"door.ask","at":1798916750981,"data":{"phase":"resolved","id":"ask-34-c06f2cdd14ee","answer":"one"}}');
INSERT INTO "entries" VALUES(40,0,'"door.turn"',21,'{"id":40,"kind":"door.turn","at":1798916750981,"data":{"requestId":"parked","state":"running"}}');
INSERT INTO "entries" VALUES(41,0,'"door.turn"',36,'{"id":41,"kind":"door.turn","at":1798916750982,"data":{"requestId":"steer","state":"running"}}');
INSERT INTO "entries" VALUES(42,1,'"pi.user"',NULL,'{"id":42,"kind":"pi.user","at":1798916750982,"model":[{"role":"user","content":"steered"}]}');
INSERT INTO "entries" VALUES(43,0,'"door.ask"',21,'{"id":43,"kind":"door.ask","at":1798916750984,"data":{"phase":"requested","id":"ask-43-d345f86a0fcd","requestId":"parked","question":"Second?"}}');
INSERT INTO "entries" VALUES(44,0,'"door.turn"',21,'{"id":44,"kind":"door.turn","at":1798916750984,"data":{"requestId":"parked","state":"waiting"}}');
INSERT INTO "entries" VALUES(45,0,'"door.input"',45,'{"id":45,"kind":"door.input","at":1798916750986,"data":{"requestId":"withdrawn","content":"hello","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(46,0,'"door.status"',45,'{"id":46,"kind":"door.status","at":1798916750986,"data":{"requestId":"withdrawn","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(47,0,'"door.turn"',45,'{"id":47,"kind":"door.turn","at":1798916750986,"data":{"requestId":"withdrawn","state":"queued"}}');
INSERT INTO "entries" VALUES(48,0,'"door.turn"',45,'{"id":48,"kind":"door.turn","at":1798916750988,"data":{"requestId":"withdrawn","state":"aborted"}}');
INSERT INTO "entries" VALUES(49,0,'"door.input"',49,'{"id":49,"kind":"door.input","at":1798916750989,"data":{"requestId":"queued","content":[{"type":"text","text":"hello"},{"type":"image","data":"AA==","mimeType":"a/b"}],"whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(50,0,'"door.status"',49,'{"id":50,"kind":"door.status","at":1798916750989,"data":{"requestId":"queued","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(51,0,'"door.turn"',49,'{"id":51,"kind":"door.turn","at":1798916750989,"data":{"requestId":"queued","state":"queued"}}');
CREATE TABLE files (
    path TEXT PRIMARY KEY,
    uploader TEXT,                   -- the token's subject, for as long as the file is that upload
    bytes INTEGER,
    attached INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE half (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, pieces TEXT NOT NULL);
INSERT INTO "half" VALUES(1,1798916750984,'[[0,"text","Half, "]]');
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "notes" VALUES('"kept"','"remembered"');
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,           -- messages of one channel are sent in order
    id TEXT NOT NULL,
    at INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE TABLE parks (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    requested INTEGER NOT NULL,
    resolved INTEGER NOT NULL,
    PRIMARY KEY (id, kind)
) WITHOUT ROWID;
INSERT INTO "parks" VALUES('"door.ask"','"ask-34-c06f2cdd14ee"',34,39);
INSERT INTO "parks" VALUES('"door.ask"','"ask-43-d345f86a0fcd"',43,0);
CREATE TABLE pruned_requests (
    request_id TEXT PRIMARY KEY,
    digest BLOB NOT NULL,
    status TEXT NOT NULL,
    state TEXT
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
INSERT INTO "requests" VALUES(2,'done',2,X'0C4CD6167B7A46960EF8A6C781E1FCE8','followUp','ACCEPTED',NULL,'done',2,NULL,9,NULL,NULL,0);
INSERT INTO "requests" VALUES(11,'cut',11,X'459C9E6B16DF72CB10C624C4C843079C','followUp','ACCEPTED',NULL,'held',11,NULL,NULL,'{"serverRestarts":1,"serverRestartWindowStartedAt":1798916750891,"failureRetries":0,"reason":"effect_interrupted","message":"The effect ''die'' was cut while it ran, and will not be started again. Check whether it took place. To go on, catch EffectInterrupted in the turn function and resume the turn."}','{"replay":true,"said":true,"heard":-1,"steps":true,"failures":0,"step_retry":false,"failed_steps":["die"]}',0);
INSERT INTO "requests" VALUES(21,'parked',21,X'7AD2B5803FD7F9DAE0FFA4BFAD8B6D27','followUp','ACCEPTED',NULL,'waiting',21,NULL,30,NULL,'{"replay":true,"said":true,"heard":15,"steps":true,"steers":[36],"kept":6}',1);
INSERT INTO "requests" VALUES(36,'steer',36,X'37F83FB0B1FADEBDC0C61924B2EEA9E4','steer','ACCEPTED',NULL,'running',36,21,NULL,NULL,'{"said":true}',1);
INSERT INTO "requests" VALUES(45,'withdrawn',45,X'0C4CD6167B7A46960EF8A6C781E1FCE8','followUp','ACCEPTED',NULL,'aborted',45,NULL,NULL,NULL,NULL,0);
INSERT INTO "requests" VALUES(49,'queued',49,X'43751711024ED3E4C23B658A6AAB1695','followUp','ACCEPTED',NULL,'queued',49,NULL,NULL,NULL,NULL,1);
CREATE TABLE run (
    name TEXT NOT NULL,              -- null, as JSON, when the directory's name is the id
    generation INTEGER NOT NULL,
    status TEXT NOT NULL,
    detail TEXT NOT NULL,
    holder TEXT NOT NULL,
    address TEXT NOT NULL,           -- outlives the holder, so that a client can wake a parked run
    changed_at INTEGER NOT NULL,
    identity TEXT NOT NULL,          -- what tells this store from a copy of it; null until that is recorded
    pruned_upto INTEGER NOT NULL     -- entries up to this id may have been dropped
);
INSERT INTO "run" VALUES('null',2,'sleeping','null','null','"http://127.0.0.1:36339"',1798916751243,'null',0);
CREATE TABLE running_effects (
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (request, name)
) WITHOUT ROWID;
CREATE TABLE signals (
    entry INTEGER PRIMARY KEY,       -- the entry that holds its data
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    digest BLOB NOT NULL,
    received_by INTEGER              -- the request whose turn took it
);
CREATE TABLE steps (
    position INTEGER PRIMARY KEY,    -- the order in which a replay gets the results
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    inside TEXT NOT NULL,            -- the step from whose function this one was called
    digest BLOB,                     -- of an effect's arguments
    cancelled TEXT,                  -- if the turn cancelled it: [the result that it had last been given, seconds]
    value TEXT NOT NULL,             -- last, since it may be large
    UNIQUE (request, name)
);
INSERT INTO "steps" VALUES(2,11,'"die"','effect','failed','null',X'C7449BCA45D46A236B5772D04F635B35',NULL,'{"type":"EffectInterrupted","message":"","raises":"EffectInterrupted","detail":"die"}');
INSERT INTO "steps" VALUES(3,21,'"\u0000history\u00001"','history','done','null',NULL,NULL,'25');
INSERT INTO "steps" VALUES(4,21,'"step"','step','done','null',NULL,NULL,'"step"');
INSERT INTO "steps" VALUES(6,21,'"effect"','effect','done','null',X'39EF1EDB83E8E8972114E191438879AB',NULL,'"effect"');
INSERT INTO "steps" VALUES(7,21,'"bad step"','step','failed','null',NULL,NULL,'{"type":"ValueError","message":"bad step","inner":[],"traceback":"Traceback (most recent call last):\n  File \"tests/proof/stored/app.py\", line 14, in mark\n    raise ValueError(name)\nValueError: bad step\n"}');
INSERT INTO "steps" VALUES(9,21,'"bad effect"','effect','failed','null',X'67F98524F68D5695D4D7D2A242DA9FC5',NULL,'{"type":"ValueError","message":"bad effect","inner":[],"traceback":"Traceback (most recent call last):\n  File \"tests/proof/stored/app.py\", line 14, in mark\n    raise ValueError(name)\nValueError: bad effect\n"}');
INSERT INTO "steps" VALUES(10,21,'"call"','message','done','null',NULL,NULL,'30');
INSERT INTO "steps" VALUES(11,21,'"result"','message','done','null',NULL,NULL,'31');
INSERT INTO "steps" VALUES(13,21,'"nap"','sleep','done','null',NULL,NULL,'1798916750959');
INSERT INTO "steps" VALUES(15,21,'"first"','ask','done','null',NULL,NULL,'{"id":"ask-34-c06f2cdd14ee","requestId":"parked","question":"First?","answer":"one"}');
INSERT INTO "steps" VALUES(16,21,'"\u0000steers\u00001"','steers','done','null',NULL,NULL,'[36]');
INSERT INTO "steps" VALUES(17,21,'"second"','ask','started','null',NULL,NULL,'{"id":"ask-43-d345f86a0fcd","question":"Second?"}');
CREATE TABLE timers (key TEXT PRIMARY KEY, due INTEGER NOT NULL, data TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX entries_of_request ON entries (request) WHERE request IS NOT NULL;
CREATE INDEX messages ON entries (family) WHERE family = 1;
CREATE INDEX app_entries ON entries (kind) WHERE family = 2;
CREATE INDEX open_requests ON requests (position) WHERE open;
CREATE INDEX open_asks ON asks (request) WHERE state = 'open';
CREATE INDEX open_parks ON parks (kind) WHERE requested > resolved;
CREATE INDEX channels ON outbox (channel);
CREATE INDEX held_requests ON requests (seq) WHERE state = 'held';
CREATE INDEX unreceived_signals ON signals (name) WHERE received_by IS NULL;
CREATE INDEX uploads ON files (uploader) WHERE uploader IS NOT NULL;
COMMIT;
