<?xml version="1.0" encoding="UTF-8"?>
<scenario name="A ping, and a call in A-law that is put on hold and hung up">
  <send retrans="500"><![CDATA[
    OPTIONS sip:[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sipp@[local_ip]>;tag=[call_number]
    To: <sip:agent@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 1 OPTIONS
    Content-Length: 0
  ]]></send>
  <recv response="200"/>

  <send retrans="500" start_txn="call"><![CDATA[
    INVITE sip:agent@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sipp@[local_ip]>;tag=[call_number]
    To: <sip:agent@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 2 INVITE
    Contact: <sip:sipp@[local_ip]:[local_port]>
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=- 1 1 IN IP4 [local_ip]
    s=-
    c=IN IP4 [media_ip]
    t=0 0
    m=audio [media_port] RTP/AVP 18 8
  ]]></send>
  <recv response_txn="call" response="100" optional="true"/>
  <recv response_txn="call" response="180" optional="true"/>
  <recv response_txn="call" response="200">
    <action><ereg regexp="RTP/AVP 8" search_in="body" check_it="true" assign_to="found"/></action>
  </recv>
  <send ack_txn="call"><![CDATA[
    ACK sip:[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    [last_From:]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 2 ACK
    Content-Length: 0
  ]]></send>

  <send retrans="500" start_txn="hold"><![CDATA[
    INVITE sip:[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    [last_From:]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 3 INVITE
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=- 1 2 IN IP4 [local_ip]
    s=-
    c=IN IP4 [media_ip]
    t=0 0
    a=sendonly
    m=audio [media_port] RTP/AVP 8
  ]]></send>
  <recv response_txn="hold" response="200">
    <action><ereg regexp="a=recvonly" search_in="body" check_it="true" assign_to="found"/></action>
  </recv>
  <send ack_txn="hold"><![CDATA[
    ACK sip:[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    [last_From:]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 3 ACK
    Content-Length: 0
  ]]></send>

  <send retrans="500"><![CDATA[
    BYE sip:[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    [last_From:]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 4 BYE
    Content-Length: 0
  ]]></send>
  <recv response="200"/>
</scenario>
