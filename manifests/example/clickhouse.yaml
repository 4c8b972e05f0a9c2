# One ClickHouse and one ClickHouse Keeper, to try Noemata on. They keep no data when their pods go.
# Untested beyond the API server accepting them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: clickhouse
data:
  clickhouse.xml: |
    <clickhouse>
      <listen_host>0.0.0.0</listen_host>
      <zookeeper><node><host>keeper</host><port>9181</port></node></zookeeper>
      <keeper_map_path_prefix>/keeper_map_tables</keeper_map_path_prefix>
    </clickhouse>
  keeper.xml: |
    <clickhouse>
      <listen_host>0.0.0.0</listen_host>
      <logger><console>1</console><level>information</level></logger>
      <keeper_server>
        <tcp_port>9181</tcp_port>
        <server_id>1</server_id>
        <storage_path>/var/lib/clickhouse/coordination</storage_path>
        <raft_configuration>
          <server><id>1</id><hostname>localhost</hostname><port>9234</port></server>
        </raft_configuration>
      </keeper_server>
    </clickhouse>
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keeper
spec:
  serviceName: keeper
  selector:
    matchLabels: {app: keeper}
  template:
    metadata:
      labels: {app: keeper}
    spec:
      enableServiceLinks: false
      containers:
        - name: keeper
          image: clickhouse/clickhouse-keeper:26.7
          readinessProbe:
            tcpSocket: {port: 9181}
          volumeMounts:
            - {name: config, mountPath: /etc/clickhouse-keeper/keeper_config.xml, subPath: keeper.xml}
      volumes:
        - {name: config, configMap: {name: clickhouse}}
---
apiVersion: v1
kind: Service
metadata:
  name: keeper
spec:
  selector: {app: keeper}
  ports:
    - {port: 9181}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: clickhouse
spec:
  serviceName: clickhouse
  selector:
    matchLabels: {app: clickhouse}
  template:
    metadata:
      labels: {app: clickhouse}
    spec:
      enableServiceLinks: false
      containers:
        - name: clickhouse
          image: clickhouse/clickhouse-server:26.7
          readinessProbe:
            httpGet: {path: /ping, port: 8123}
          volumeMounts:
            - {name: config, mountPath: /etc/clickhouse-server/config.d/noemata.xml, subPath: clickhouse.xml}
            - {name: users, mountPath: /etc/clickhouse-server/users.d/noemata.xml, subPath: users.xml}
      volumes:
        - {name: config, configMap: {name: clickhouse}}
        - {name: users, secret: {secretName: clickhouse-users}}
---
apiVersion: v1
kind: Service
metadata:
  name: clickhouse
spec:
  selector: {app: clickhouse}
  ports:
    - {port: 8123}
