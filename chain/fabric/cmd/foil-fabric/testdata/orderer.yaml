{{- $own := print .Dir "/ordererOrganizations/orderers.test/orderers/orderer.orderers.test" -}}
General:
  ListenAddress: 127.0.0.1
  ListenPort: {{port .Orderer}}
  BootstrapMethod: none
  LocalMSPID: OrderersMSP
  LocalMSPDir: {{$own}}/msp
  TLS: {Enabled: true, Certificate: {{$own}}/tls/server.crt, PrivateKey: {{$own}}/tls/server.key, RootCAs: [{{$own}}/tls/ca.crt]}
  Cluster: {ClientCertificate: {{$own}}/tls/server.crt, ClientPrivateKey: {{$own}}/tls/server.key}
  BCCSP: {Default: SW, SW: {Hash: SHA2, Security: 256}}
FileLedger: {Location: {{$own}}/ledger}
Consensus: {WALDir: {{$own}}/wal, SnapDir: {{$own}}/snapshots}
Admin: {ListenAddress: "{{.Admin}}"}
Operations: {ListenAddress: "{{.Operations}}"}
Metrics: {Provider: disabled}
ChannelParticipation: {Enabled: true, MaxRequestBodySize: 1 MB}
