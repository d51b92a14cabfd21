-- As format 4 wrote it. Never regenerate this: it stands for stores in the field.
PRAGMA application_id = 1397247572;
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE drained (node TEXT PRIMARY KEY, note TEXT NOT NULL);
CREATE TABLE environments (submission INTEGER PRIMARY KEY, by_kind TEXT NOT NULL);
INSERT INTO "environments" VALUES(2,'{"": {}, "*": {"KEY": "{lr}"}, "#!": {}}');
CREATE TABLE jobs (
        submission INTEGER NOT NULL,
        task INTEGER NOT NULL,
        fate TEXT,
        eligible_s REAL,
        start_s REAL,
        end_s REAL,
        ran_s REAL NOT NULL,
        served_s REAL NOT NULL,
        done REAL,
        runs INTEGER NOT NULL,
        preemptions INTEGER NOT NULL,
        retries_used INTEGER NOT NULL,
        exit_code INTEGER,
        error TEXT NOT NULL,
        kind TEXT,
        devices TEXT NOT NULL,
        PRIMARY KEY (submission, task)
    ) WITHOUT ROWID;
INSERT INTO "jobs" VALUES(1,-1,'finished',1.7987332974483263492e+09,1.7987332974483263492e+09,1.79873329796667861938e+09,60.0,60.0,NULL,1,0,0,0,'','a100','a100-0:0');
INSERT INTO "jobs" VALUES(2,0,'held',NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
INSERT INTO "jobs" VALUES(2,1,'held',NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
CREATE TABLE last_commit (entry TEXT NOT NULL);
CREATE TABLE learned (subject TEXT PRIMARY KEY, lesson TEXT NOT NULL);
INSERT INTO "learned" VALUES('["durations", true, ["me", null, null, [1], "true"]]','[[60.0],[60.0],true,null]');
INSERT INTO "learned" VALUES('["durations", true, ["me", "true"]]','[[60.0],[60.0],true,null]');
INSERT INTO "learned" VALUES('["script", ["me", "true", "", null, null, null]]','[[["1","a100",1,60.0,false]],[],null,0]');
INSERT INTO "learned" VALUES('["durations", true, "me"]','[[60.0],[60.0],true,null]');
INSERT INTO "learned" VALUES('["durations", true, null]','[[60.0],[60.0],true,null]');
INSERT INTO "learned" VALUES('["durations", true, ["me", null, null, [1]]]','[[60.0],[60.0],true,null]');
CREATE TABLE next_run (id INTEGER NOT NULL);
INSERT INTO "next_run" VALUES(2);
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        start TEXT NOT NULL,
        nodes TEXT NOT NULL,
        start_s REAL NOT NULL,
        stopping INTEGER NOT NULL
    );
CREATE TABLE steps (
        submission INTEGER NOT NULL,
        task INTEGER,
        time_s REAL NOT NULL,
        event TEXT NOT NULL,
        devices TEXT,
        outcome TEXT,
        cause TEXT
    );
INSERT INTO "steps" VALUES(1,-1,1.7987332974483263492e+09,'start','a100-0:0',NULL,NULL);
INSERT INTO "steps" VALUES(1,-1,1.79873329796679925921e+09,'exit',NULL,'completed',NULL);
INSERT INTO "steps" VALUES(1,-1,1.79873329796679925921e+09,'finished',NULL,NULL,NULL);
INSERT INTO "steps" VALUES(2,NULL,1.79873329797405409808e+09,'update',NULL,NULL,'time_limit_s');
CREATE TABLE submissions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        submit_s REAL NOT NULL,
        tasks INTEGER NOT NULL,
        body TEXT NOT NULL,
        key TEXT,
        digest BLOB,
        origin TEXT,
        request TEXT
    );
INSERT INTO "submissions" VALUES(1,0,'me','',1.7987332974483263492e+09,1,'{"command":["true"],"workdir":"/","recognition":{"script":"true"},"nonce":"fd026aedb46f"}',NULL,NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(2,0,'me','',1.7987332979713468551e+09,2,'{"command":["echo","{lr}"],"workdir":"/","env_names":["KEY"],"time_limit_s":600.0,"recognition":{"script":"echo"},"array":[0],"params":{"lr":["0.1","0.2"]},"hold":true,"notify":["lab"],"notify_on":["idle"],"nonce":"ebd5f954acac"}','k','62d7ab6a7b39e87538917bca853f3d740d9cdee0f637723d6d60775edd1eca2cd5c6fb7a17da68b55ef81d2a3bd8c48151a96bb01558af8f305f054cd67b40d9',NULL,NULL);
CREATE TABLE usage (
        hour INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        kind TEXT NOT NULL,
        device_s REAL NOT NULL, measured_s REAL NOT NULL DEFAULT 0, used_s REAL NOT NULL DEFAULT 0,
        PRIMARY KEY (hour, user, team, kind)
    ) WITHOUT ROWID;
INSERT INTO "usage" VALUES(499648,'me','','a100',60.0,5.0025187230494339019e-01,2.50125936152471695095e-01);
CREATE UNIQUE INDEX keys ON submissions (uid, key) WHERE key IS NOT NULL;
CREATE INDEX ends ON jobs (end_s);
CREATE INDEX steps_of_jobs ON steps (submission, task);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('submissions',2);
COMMIT;
