{{- $own := print .Own.Dir "/peers/peer0." .Own.Domain -}}
peer:
  id: peer0.{{.Own.Domain}}
  listenAddress: "{{.Own.Peer}}"
  address: "{{.Own.Peer}}"
  chaincodeListenAddress: "{{.Own.Callback}}"
  chaincodeAddress: "{{.Own.Callback}}"
  localMspId: {{.Own.Name}}MSP
  localMspType: bccsp
  mspConfigPath: {{$own}}/msp
  fileSystemPath: {{$own}}/data
  BCCSP: {Default: SW, SW: {Hash: SHA2, Security: 256}}
  tls:
    enabled: true
    cert: {file: {{$own}}/tls/server.crt}
    key: {file: {{$own}}/tls/server.key}
    rootcert: {file: {{$own}}/tls/ca.crt}
  gossip: {externalEndpoint: "{{.Own.Peer}}", orgLeader: true, aliveTimeInterval: 2s, aliveExpirationTimeout: 60s, reconnectInterval: 2s}
  deliveryclient: {reConnectBackoffThreshold: 2s}
  client: {connTimeout: 30s}
  discovery: {enabled: true}
  authentication: {timewindow: 15m}
  handlers:
    authFilters: [{name: DefaultAuth}]
    endorsers: {escc: {name: DefaultEndorsement}}
    validators: {vscc: {name: DefaultValidation}}
chaincode:
  externalBuilders: [{name: service, path: {{.Fabric.Dir}}/builder}]
  installTimeout: 2m
  startuptimeout: 2m
  system: {_lifecycle: enable, cscc: enable, lscc: enable, qscc: enable}
ledger:
  state: {stateDatabase: goleveldb}
  snapshots: {rootDir: {{$own}}/snapshots}
operations: {listenAddress: "{{.Own.Operations}}"}
metrics: {provider: disabled}
