{{- $orderers := print .Dir "/ordererOrganizations/orderers.test" -}}
Profiles:
  Audit:
    Capabilities: {V2_0: true}
    Policies:
      Readers: &readers {Type: ImplicitMeta, Rule: ANY Readers}
      Writers: &writers {Type: ImplicitMeta, Rule: ANY Writers}
      Admins: &admins {Type: ImplicitMeta, Rule: MAJORITY Admins}
    Orderer:
      OrdererType: etcdraft
      BatchTimeout: 200ms
      Capabilities: {V2_0: true}
      Policies: {Readers: *readers, Writers: *writers, Admins: *admins, BlockValidation: *writers}
      EtcdRaft:
        Consenters:
          - Host: 127.0.0.1
            Port: {{port .Orderer}}
            ClientTLSCert: {{$orderers}}/orderers/orderer.orderers.test/tls/server.crt
            ServerTLSCert: {{$orderers}}/orderers/orderer.orderers.test/tls/server.crt
      Organizations:
        - Name: OrderersMSP
          ID: OrderersMSP
          MSPDir: {{$orderers}}/msp
          OrdererEndpoints: ["{{.Orderer}}"]
          Policies:
            Readers: &any {Type: Signature, Rule: "OR('OrderersMSP.member')"}
            Writers: *any
            Admins: *any
    Application:
      Capabilities: {V2_5: true}
      Policies:
        Readers: *readers
        Writers: *writers
        Admins: *admins
        Endorsement: &majority {Type: ImplicitMeta, Rule: MAJORITY Endorsement}
        LifecycleEndorsement: *majority
      Organizations:
      {{- range .Organisations}}
        - Name: {{.Name}}MSP
          ID: {{.Name}}MSP
          MSPDir: {{.Dir}}/msp
          AnchorPeers: [{Host: 127.0.0.1, Port: {{port .Peer}}}]
          Policies:
            Readers: {Type: Signature, Rule: "OR('{{.Name}}MSP.member')"}
            Writers: {Type: Signature, Rule: "OR('{{.Name}}MSP.member')"}
            Admins: {Type: Signature, Rule: "OR('{{.Name}}MSP.admin')"}
            Endorsement: {Type: Signature, Rule: "OR('{{.Name}}MSP.peer')"}
      {{- end}}
