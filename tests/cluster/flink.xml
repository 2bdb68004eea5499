<!-- Flink, and Beam's job server for it. `make cluster-test` copies them into .cluster/flink/. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>imageshards</groupId>
  <artifactId>test-cluster</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-flink-1.20</artifactId>
      <version>2.77.0</version>
      <!-- Google's clients: much of the download, and of what each job sends to the cluster. -->
      <exclusions>
        <exclusion><groupId>io.grpc</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.api.grpc</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.cloud</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.cloud.opentelemetry</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.crypto.tink</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.16</version>
    </dependency>
  </dependencies>
</project>
