OrdererOrgs:
  - {Name: Orderers, Domain: orderers.test, EnableNodeOUs: true, Specs: [{Hostname: orderer, SANS: [127.0.0.1]}]}
PeerOrgs:
{{- range .Organisations}}
  - {Name: {{.Name}}, Domain: {{.Domain}}, EnableNodeOUs: true, Specs: [{Hostname: peer0, SANS: [127.0.0.1]}], Users: {Count: 1}}
{{- end}}
