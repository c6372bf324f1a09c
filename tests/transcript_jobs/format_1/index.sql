BEGIN TRANSACTION;
CREATE TABLE records (
    id TEXT PRIMARY KEY, kind TEXT NOT NULL, tenant TEXT NOT NULL, status TEXT NOT NULL,
    created REAL NOT NULL, ended REAL, due REAL, facts TEXT NOT NULL, bytes INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO "records" VALUES('01a2d731-90eb-7d14-824e-577364d0498c','transcript','','completed',1.79890667953184485439e+09,1.79890668032944369314e+09,NULL,'{"key_name": "", "upload": "01a2d731-8ef0-78de-9f02-c117f3131907", "crashes": 0, "kills": 0, "progress": 0.99, "oom_kills": 0}',9252);
INSERT INTO "records" VALUES('01a2d731-9435-7d56-9ff5-5d988756f166','transcript','','completed',1.79890668037393426899e+09,1.79890668050070524214e+09,NULL,'{"key_name": "", "upload": "01a2d731-9425-7843-95d5-8d0e3704b836", "crashes": 0, "kills": 0, "progress": 0.0, "oom_kills": 0}',9298);
INSERT INTO "records" VALUES('01a2d731-9509-7219-8ea1-ede34874cdcf','transcript','','error',1.7989066805851624012e+09,1.79890668067370581629e+09,NULL,'{"key_name": "", "upload": "01a2d731-94ed-76f1-a2a6-f1ca1ff06c3c", "crashes": 0, "kills": 0, "progress": 0.0, "oom_kills": 0}',8888);
INSERT INTO "records" VALUES('01a2d731-959d-79af-be8f-e291953b88b0','upload','','',1.7989066807336437702e+09,NULL,NULL,'{}',48940);
INSERT INTO "records" VALUES('01a2d731-95bd-78de-95c7-e64dff864698','transcript','','queued',1.79890668076558947561e+09,NULL,NULL,'{"key_name": "", "upload": "01a2d731-959d-79af-be8f-e291953b88b0", "crashes": 0, "kills": 0, "progress": 0.0, "oom_kills": 0}',4844);
INSERT INTO "records" VALUES('01a2d731-95bd-78de-95c7-e64dff864698.scratch','scratch','','',1.79890668076559805867e+09,NULL,NULL,'{}',0);
INSERT INTO "records" VALUES('01a2d731-95bd-78de-95c7-e64dff864698.webhook','webhook','','',1798906680.7656,NULL,NULL,'{}',4161);
CREATE INDEX by_tenant ON records (kind, tenant, id);
CREATE INDEX by_status ON records (kind, status, tenant, id);
CREATE INDEX by_end ON records (ended) WHERE ended IS NOT NULL;
CREATE INDEX by_due ON records (due) WHERE due IS NOT NULL;
COMMIT;
PRAGMA user_version = 1;
