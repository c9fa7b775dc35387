name: audit
version: 1.0.0
client:
  organization: {{.Own.Name}}
organizations:
  {{.Own.Name}}:
    mspid: {{.Own.Name}}MSP
    peers: [peer0.{{.Own.Domain}}]
peers:
  peer0.{{.Own.Domain}}:
    url: grpcs://{{.Own.Peer}}
    tlsCACerts: {path: {{.Own.Dir}}/tlsca/tlsca.{{.Own.Domain}}-cert.pem}
    grpcOptions: {ssl-target-name-override: peer0.{{.Own.Domain}}}
orderers:
  orderer.orderers.test:
    url: grpcs://{{.Fabric.Orderer}}
    tlsCACerts: {path: {{.Fabric.Dir}}/ordererOrganizations/orderers.test/tlsca/tlsca.orderers.test-cert.pem}
