BEGIN TRANSACTION;
CREATE TABLE records (
    id TEXT PRIMARY KEY, kind TEXT NOT NULL, tenant TEXT NOT NULL, status TEXT NOT NULL,
    created REAL NOT NULL, ended REAL, due REAL, facts TEXT NOT NULL, bytes INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO "records" VALUES('01a2d744-67b8-7292-9062-9e3fa70f48bf','transcript','','completed',1.79890791416818737985e+09,1.79890792354492616653e+09,NULL,'{"key_name": "", "upload": "01a2d744-6632-76fb-aba1-bded2a0921b4", "has_webhook": false, "crashes": 0, "kills": 0, "progress": 0.99, "oom_kills": 0}',9252);
INSERT INTO "records" VALUES('01a2d744-8cf3-704a-9566-30ed164bfea0','transcript','','completed',1.79890792369905281071e+09,1.79890792450150609023e+09,NULL,'{"key_name": "", "upload": "01a2d744-8cb5-7a18-b92c-dba4407afc66", "has_webhook": false, "crashes": 0, "kills": 0, "progress": 0.99, "oom_kills": 0}',9298);
INSERT INTO "records" VALUES('01a2d744-905f-7e19-a378-6a973f1da9b4','transcript','','error',1.79890792457591080664e+09,1.7989079246678671837e+09,NULL,'{"key_name": "", "upload": "01a2d744-903d-7937-a2e8-0d00070b974e", "has_webhook": false, "crashes": 0, "kills": 0, "progress": 0.0, "oom_kills": 0}',8888);
INSERT INTO "records" VALUES('01a2d744-90f1-763f-8b69-f11dbe2f8ddc','upload','','',1.79890792472142648696e+09,NULL,NULL,'{}',48940);
INSERT INTO "records" VALUES('01a2d744-9115-70f5-9b98-b6162a3ae7d1','transcript','','queued',1.79890792475709223752e+09,NULL,NULL,'{"key_name": "", "upload": "01a2d744-90f1-763f-8b69-f11dbe2f8ddc", "has_webhook": true, "crashes": 0, "kills": 0, "progress": 0.0, "oom_kills": 0}',4844);
INSERT INTO "records" VALUES('01a2d744-9115-70f5-9b98-b6162a3ae7d1.scratch','scratch','','',1.7989079247570996284e+09,NULL,NULL,'{}',0);
INSERT INTO "records" VALUES('01a2d744-9115-70f5-9b98-b6162a3ae7d1.webhook','webhook','','',1.79890792475710153582e+09,NULL,NULL,'{}',4161);
CREATE INDEX by_tenant ON records (kind, tenant, id);
CREATE INDEX by_status ON records (kind, status, tenant, id);
CREATE INDEX by_end ON records (ended) WHERE ended IS NOT NULL;
CREATE INDEX by_due ON records (due) WHERE due IS NOT NULL;
COMMIT;
PRAGMA user_version = 1;
