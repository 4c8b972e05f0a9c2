# For the trial ClickHouse only: these passwords are public.
apiVersion: v1
kind: Secret
metadata:
  name: clickhouse-users
stringData:
  users.xml: |
    <clickhouse>
      <users>
        <admin><password>trial-admin</password></admin>
        <server>
          <password>trial-server</password>
          <grants>
            <query>GRANT SELECT, INSERT ON noemata.*</query>
            <query>GRANT SELECT ON default.*</query>
            <query>GRANT SELECT ON system.disks</query>
            <query>GRANT CREATE TEMPORARY TABLE ON *.*</query>
          </grants>
        </server>
      </users>
    </clickhouse>
---
apiVersion: v1
kind: Secret
metadata:
  name: clickhouse-admin
stringData: {username: admin, password: trial-admin}
---
apiVersion: v1
kind: Secret
metadata:
  name: clickhouse-server
stringData: {username: server, password: trial-server}
