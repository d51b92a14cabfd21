-- A store as format 1 wrote it. Never regenerate this: it stands for stores in the field.
PRAGMA application_id = 1397247572;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE drained (node TEXT PRIMARY KEY, note TEXT NOT NULL);
CREATE TABLE environments (submission INTEGER PRIMARY KEY, by_kind TEXT NOT NULL);
INSERT INTO "environments" VALUES(2,'{"": {"A": "1"}}');
INSERT INTO "environments" VALUES(3,'{"": {}, "gpu": {"B": "2"}}');
INSERT INTO "environments" VALUES(4,'{"": {}}');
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
INSERT INTO "jobs" VALUES(1,-1,'failed',1.79821198699925780296e+09,1.79821198699925780296e+09,1.79821198702329134938e+09,1.0,1.0,NULL,1,0,0,7,'exit status 7','gpu','gpu-0:0');
INSERT INTO "jobs" VALUES(2,0,NULL,1.79821198703191542623e+09,1.79821198703191542623e+09,NULL,0.0,0.0,NULL,1,0,0,NULL,'','gpu','gpu-0:0 gpu-0:1');
INSERT INTO "jobs" VALUES(2,1,NULL,NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
INSERT INTO "jobs" VALUES(3,-1,NULL,NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
INSERT INTO "jobs" VALUES(4,-1,'held',NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
CREATE TABLE next_run (id INTEGER NOT NULL);
INSERT INTO "next_run" VALUES(3);
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        start TEXT NOT NULL,
        nodes TEXT NOT NULL,
        start_s REAL NOT NULL,
        stopping INTEGER NOT NULL
    );
INSERT INTO "runs" VALUES(2,'{"run_id":2,"job_id":"2_0","config":["gpu",[2],1000,0,0,[-1,""]],"placement":[[0,[0,1]]],"batch_size":null,"sample":null,"packed":false,"route":null}','["gpu-0"]',1.79821198703191542623e+09,0);
CREATE TABLE submissions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        submit_s REAL NOT NULL,
        tasks INTEGER NOT NULL,
        body TEXT NOT NULL,
        key TEXT,
        digest BLOB
    );
INSERT INTO "submissions" VALUES(1,0,'me','',1.79821198699925780296e+09,1,'{"command":["true"],"workdir":"/"}','first',X'05BCC4EDA3B61448B6D954A7A56AB48EC373692E2DBA199486A842CCECD3E676');
INSERT INTO "submissions" VALUES(2,0,'me','',1.79821198703191542623e+09,2,'{"command":["true"],"workdir":"/","name":"sweep","devices":2,"time_limit_s":3600.0,"preemptible":true,"signal":"USR1","recipient":"command","array":[0],"throttle":1}',NULL,NULL);
INSERT INTO "submissions" VALUES(3,0,'me','',1.79821198704813432689e+09,1,'{"command":["true"],"workdir":"/","kinds":{"gpu":{"command":["train","--fast"]}},"dependencies":[{"condition":"afterok","job":"2"}]}',NULL,NULL);
INSERT INTO "submissions" VALUES(4,0,'me','',1.79821198705600285533e+09,1,'{"command":["true"],"workdir":"/","hold":true}',NULL,NULL);
CREATE TABLE usage (
        day INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        kind TEXT NOT NULL,
        device_s REAL NOT NULL,
        PRIMARY KEY (day, user, team, kind)
    ) WITHOUT ROWID;
INSERT INTO "usage" VALUES(20812,'me','','gpu',1.0);
CREATE UNIQUE INDEX keys ON submissions (uid, key) WHERE key IS NOT NULL;
CREATE INDEX ends ON jobs (end_s);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('submissions',4);
COMMIT;
